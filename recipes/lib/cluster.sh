# shellcheck shell=bash
# Ray: the trainer's own on one node; head and workers on several, from the same command; or one that already runs.

role=
ray_session=
node_watch=
ray_address=

take_cluster_from_slurm() {
    [[ -n ${SLURM_JOB_NODELIST:-} && -z ${RAY_ADDRESS:-} ]] || return 0
    [[ -n $(printenv NNODES) ]] || NNODES=${SLURM_STEP_NUM_NODES:-${SLURM_JOB_NUM_NODES:-1}}
    NODE_RANK=${NODE_RANK:-${SLURM_NODEID:-0}}
    if [[ -z ${MASTER_ADDR:-} && $NNODES != 1 ]] && command -v scontrol >/dev/null; then
        MASTER_ADDR=$(scontrol show hostnames "${SLURM_STEP_NODELIST:-$SLURM_JOB_NODELIST}" | sed -n 1p)
    fi
}

find_role() {
    node_count=$(setting trainer.nnodes) devices_per_node=$(setting trainer.n_gpus_per_node)
    [[ "$node_count $devices_per_node" =~ ^[1-9][0-9]*\ [1-9][0-9]*$ ]] ||
        die "trainer.nnodes and trainer.n_gpus_per_node must be plain whole numbers. Set the knobs instead."
    if [[ $DEVICE == npu ]]; then ray_resource=NPU; else ray_resource=GPU; fi
    ray_address=$(setting ray_kwargs.ray_init.address) ray_address=${ray_address:-${RAY_ADDRESS:-local}}
    if [[ $ray_address != local ]]; then
        [[ $ray_address != *://* ]] || die "RAY_ADDRESS is $ray_address, but the trainer must run on a node of the \
cluster: give the head's HOST:PORT, or 'auto'."
        role=guest
    elif ((${NODE_RANK:-0} >= node_count)); then
        die "NODE_RANK is ${NODE_RANK:-0}, but with NNODES=$node_count it must be from 0 to $((node_count - 1))."
    elif ((node_count == 1)); then
        role=alone
    elif [[ -z ${MASTER_ADDR:-} || -z ${NODE_RANK:-} ]]; then
        die "this launch needs $node_count nodes. Run it on each with MASTER_ADDR (the address of node 0) and NODE_RANK \
(0 to $((node_count - 1))), or set RAY_ADDRESS to a cluster that runs."
    elif ((NODE_RANK == 0)); then
        role='head'
    else
        role=worker
    fi
}

cluster_tool() {
    run_session "$PYTHON" - "$@" <<<"$cluster_py"
}

# Anyone who reaches a Ray port can run code there. A Ray too old for tokens ignores these variables.
use_ray_token() {
    [[ -z ${RAY_AUTH_MODE:-} ]] || return 0
    export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=$RUN_DIR/.ray-token
    if [[ $role != worker && ! -s $RAY_AUTH_TOKEN_PATH ]]; then
        (umask 077 && write_atomically "$RAY_AUTH_TOKEN_PATH" "$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')")
    fi
}

# Sets this node's address and interface: those that lead to the head.
locate_node() {
    local place interface
    place=$("$PYTHON" - locate "$MASTER_ADDR" <<<"$cluster_py") || exit
    read -r head_ip node_ip interface <<<"$place"
    ray_address=$head_ip:$RAY_PORT
    export GLOO_SOCKET_IFNAME=${GLOO_SOCKET_IFNAME:-$interface}
    case $DEVICE in
    npu) export HCCL_SOCKET_IFNAME=${HCCL_SOCKET_IFNAME:-$interface} ;;
    cuda) export NCCL_SOCKET_IFNAME=${NCCL_SOCKET_IFNAME:-$interface} ;;
    esac
}

start_ray() {
    # Free ports throughout, so that another Ray on this machine is not in the way.
    local options=(--block --disable-usage-stats "--node-ip-address=$node_ip" --min-worker-port=0 --max-worker-port=0
        --dashboard-agent-listen-port=0) resources="\"verlkit_rank_$NODE_RANK\": 1"
    if [[ $ray_resource == NPU ]]; then resources+=", \"NPU\": $devices_per_node"; else options+=("--num-gpus=$devices_per_node"); fi
    ulimit -Sn "$(ulimit -Hn)" 2>/dev/null || true # a large job opens more sockets than the usual 1024
    mkdir -p -- "$RUN_DIR/nodes"
    ray_log=$RUN_DIR/nodes/$NODE_RANK.log
    # The node stops only when the job is over, so there is nothing to drain.
    RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 start_session "${ray[@]}" start "${options[@]}" "--resources={$resources}" "$@" \
        <<<"$cluster_py" >>"$ray_log" 2>&1
    ray_session=$started
    if is_rehearsal; then export VERLKIT_NODES_FORK=1; fi # every node has a fork server for the trainer to use
}

start_head() {
    locate_node
    [[ $node_ip == "$head_ip" || $head_ip == 127.* ]] ||
        die "NODE_RANK is 0, but MASTER_ADDR ($MASTER_ADDR) is not an address of this machine."
    if (: <>"/dev/tcp/$head_ip/$RAY_PORT") 2>/dev/null; then
        die "port $RAY_PORT of $MASTER_ADDR is in use. Set another RAY_PORT on every node."
    fi
    # Its own folder: in the usual one, Ray would offer this cluster to every other program on the machine.
    start_ray --head "--port=$RAY_PORT" --include-dashboard=false "--temp-dir=${RAY_TMPDIR:-/tmp}/ray-$UID-$RAY_PORT"
}

bring_up_cluster() {
    [[ $role == guest ]] || use_ray_token
    [[ $role != alone ]] || return 0
    if [[ $role == head ]] && ! { [[ -n $ray_session ]] && is_running "$ray_session"; }; then
        if [[ -n $ray_session ]]; then end_session "$ray_session"; fi
        start_head
    fi
    export RAY_ADDRESS=$ray_address
    local key paths=("$launch_record/run.sh")
    for key in actor_rollout_ref.model.path data.train_files data.val_files; do
        mapfile -t -O "${#paths[@]}" paths < <(path_setting "$key")
    done
    say "waiting up to $JOIN_SECONDS s for $node_count x $devices_per_node devices at $ray_address"
    cluster_tool gather "$ray_address" "${ray_session:-$$}" "$JOIN_SECONDS" "$ray_resource" "$node_count" \
        "$devices_per_node" "${paths[@]}" >>"$attempt_log" 2>&1 || exit 1
    # Only in our own cluster is every node the job's.
    if [[ $role == head ]]; then
        start_session "$PYTHON" - await-loss "$ray_address" "$ray_resource" <<<"$cluster_py" >>"$attempt_log" 2>&1
        node_watch=$started gathered_at=$(date +%s)
    fi
}

attempt_lost_a_node() {
    [[ $role == head ]] && is_running "$ray_session" && cluster_tool roll-call "$ray_address" "$gathered_at" &>/dev/null
}

node_is_lost() {
    [[ -n $node_watch ]] && ! is_running "$node_watch" && wait "$node_watch"
}

tell_workers() {
    if [[ $role == head && -n $ray_session ]] && is_running "$ray_session"; then
        timeout 30 "$PYTHON" - announce "$ray_address" "$1" <<<"$cluster_py" || true
    fi
}

serve_as_worker() {
    local rejoins=0 result
    checkpoint_dir=$(path_setting trainer.default_local_dir)
    if [[ $(setting trainer.resume_mode) == auto ]] && is_finished "$(newest_whole_step)"; then return; fi # no head will come
    locate_node
    use_ray_token
    while true; do
        say "node $NODE_RANK is waiting up to $JOIN_SECONDS s for the head at $ray_address"
        cluster_tool await-head "$ray_address" "$JOIN_SECONDS" "${RAY_AUTH_TOKEN_PATH:-}" || exit 1
        start_ray "--address=$ray_address"
        result=$RUN_DIR/nodes/$NODE_RANK.result
        rm -f -- "$result"
        cluster_tool follow "$ray_address" "$ray_session" "$result" || true
        if [[ -s $result ]]; then
            say "the job ended with status $(<"$result")"
            exit "$(<"$result")"
        fi
        end_session "$ray_session"
        ((rejoins++ < MAX_RESTARTS)) || die "node $NODE_RANK lost the cluster before the job ended; see $ray_log."
    done
}
