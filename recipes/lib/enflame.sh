# shellcheck shell=bash
# Enflame GCUs: the one list of devices, and the variables that the vendor's stack needs. See docs/enflame.md.

# The caller's TOPS_VISIBLE_DEVICES sets GCUS_PER_NODE; without one, the first GCUS_PER_NODE cards are taken.
choose_gcus() {
    local card='(0|[1-9][0-9]{0,2})' listed
    ((GCUS_PER_NODE <= 1000)) || die "GCUS_PER_NODE is $GCUS_PER_NODE, but counts the cards of one node."
    TOPS_VISIBLE_DEVICES=${TOPS_VISIBLE_DEVICES:-$(seq -s, 0 $((GCUS_PER_NODE - 1)))}
    TOPS_VISIBLE_DEVICES=${TOPS_VISIBLE_DEVICES//, /,}
    require_knobs "$card(,$card)*" 'card numbers such as 0,1,2,3' TOPS_VISIBLE_DEVICES
    IFS=, read -ra listed <<<"$TOPS_VISIBLE_DEVICES"
    [[ -z $(printf '%s\n' "${listed[@]}" | sort | uniq -d) ]] ||
        die "TOPS_VISIBLE_DEVICES is '$TOPS_VISIBLE_DEVICES', but each worker needs a card of its own."
    if [[ -n $(printenv GCUS_PER_NODE) ]] && ((GCUS_PER_NODE != ${#listed[@]})); then
        die "GCUS_PER_NODE is $GCUS_PER_NODE, but TOPS_VISIBLE_DEVICES lists ${#listed[@]} ($TOPS_VISIBLE_DEVICES). Set only one of them."
    fi
    GCUS_PER_NODE=${#listed[@]}
}

use_gcus() {
    local plugin=verlkit.platforms.enflame name
    choose_gcus
    # Stock Ray finds no GCU. Unlike ray_init.num_gpus, this is no error when the trainer joins a cluster.
    is_rehearsal || export RAY_OVERRIDE_RESOURCES=${RAY_OVERRIDE_RESOURCES:-"{\"GPU\": $GCUS_PER_NODE}"}
    # Named as well as discovered: verl hides the error of a plugin that it discovers.
    [[ ,${VERL_USE_EXTERNAL_MODULES:-}, == *,$plugin,* ]] || VERL_USE_EXTERNAL_MODULES+=${VERL_USE_EXTERNAL_MODULES:+,}$plugin

    worker_env VERL_PLATFORM=enflame "VERL_USE_EXTERNAL_MODULES=$plugin"
    worker_env "TOPS_VISIBLE_DEVICES=$TOPS_VISIBLE_DEVICES"
    worker_env RAY_EXPERIMENTAL_NOSET_TOPS_VISIBLE_DEVICES=1 # every worker sees the whole list, and selects its card
    worker_env RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO=0          # rollout servers reserve no card, and must see theirs
    worker_env ENFLAME_ENABLE_AUTO_MIGRATION=1               # the vendor's patches to torch and transformers
    worker_env USE_FLAGCX=0                                  # collectives through ECCL; 1 takes FlagCX
    worker_env TORCH_ECCL_AVOID_RECORD_STREAMS=1 CUDA_DEVICE_MAX_CONNECTIONS=1 # against hangs in ECCL
    worker_env TORCHGCU_INDUCTOR_ENABLE=0 TORCHDYNAMO_DISABLE=1 VLLM_ENABLE_V1_MULTIPROCESSING=0 # against crashes in vLLM
    worker_env VLLM_FL_OOT_ENABLED=1 USE_FLAGGEMS=false VLLM_ALL2ALL_BACKEND=allgather_reducescatter # vllm-plugin-FL
    worker_env TE_FL_PREFER=vendor TE_FL_SKIP_CUDA=1 TE_FL_STRICT=0 # TransformerEngine-FL takes the vendor's kernels,
    worker_env ENFLAME_TE_KERNEL_TRITON_BACKEND=fused_rope_fwd,fused_rope_bwd # and Triton's for the rotary embedding
    for name in FLAGCX_PATH PYTHONPATH; do # where FlagCX and Megatron-LM-FL are
        if [[ -n ${!name:-} ]]; then worker_env "$name=${!name}"; fi
    done
}
