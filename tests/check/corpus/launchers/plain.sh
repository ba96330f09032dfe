set -x
source "$(dirname "${BASH_SOURCE[0]}")/settings.sh"
python3 -m verl.trainer.main_ppo "${SETTINGS[@]}" $@
