#!/bin/bash
# Started on every node. The head waits for the others, then runs the training script.
set -e
pkill -9 python
ray stop --force
rm -rf /tmp/verlkit-test-absent/ray
source /usr/local/Ascend-absent/ascend-toolkit/set_env.sh
source /opt/conda-absent/etc/profile.d/conda.sh && conda activate verl
export LD_LIBRARY_PATH=/usr/local/Ascend/driver/lib64:$LD_LIBRARY_PATH
export HCCL_CONNECT_TIMEOUT=1500
ulimit -n 32768
NNODES=2
NPUS_PER_NODE=8
MASTER_ADDR="192.0.2.10"
SOCKET_IFNAME=enp189s0f0
CURRENT_IP=$(ifconfig $SOCKET_IFNAME | grep -Eo 'inet (addr:)?([0-9]{1,3}\.){3}[0-9]{1,3}' | awk '{print $NF}')
if [ "$MASTER_ADDR" = "$CURRENT_IP" ]; then
    ray start --head --port 6766 --node-ip-address=$CURRENT_IP --resources='{"NPU": '$NPUS_PER_NODE'}'
    while true; do
        npu_count=$(ray status | grep -oP '(?<=/)\d+\.\d+(?=\s*NPU)' | head -n 1)
        nodes=$(($(echo "$npu_count" | awk '{print int($1)}') / NPUS_PER_NODE))
        if [ "$nodes" -eq "$NNODES" ]; then
            NNODES=$NNODES sh "$(dirname "$0")/plain.sh" trainer.nnodes=$NNODES
            break
        fi
        sleep 5
    done
else
    until ray start --address="$MASTER_ADDR:6766"; do sleep 5; done
fi
sleep 600
