#!/bin/bash
#SBATCH --nodes=1
module load cuda/12.8
nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
nodes_array=($nodes)
head_node=${nodes_array[0]}
head_node_ip=$(srun --nodes=1 --ntasks=1 -w "$head_node" hostname --ip-address)
srun --nodes=1 -w "$head_node" apptainer run --nv verl.sif ray start --head --node-ip-address="$head_node_ip" --block &
sleep 10
for ((i = 1; i <= SLURM_JOB_NUM_NODES - 1; i++)); do
    ssh "${nodes_array[$i]}" "ray start --address $head_node_ip:6379"
done
source "$(dirname "$0")/settings.sh"
if [ "$RANK" = 0 ]; then
    for lr in 1e-6 3e-6; do
        srun --overlap -w "$head_node" apptainer run --nv verl.sif \
            python3 -m verl.trainer.main_ppo "${SETTINGS[@]}" actor_rollout_ref.actor.optim.lr=$lr
    done
fi
wait
