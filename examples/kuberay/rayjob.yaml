# Runs any recipe on Ascend nodes under KubeRay: kubectl apply -f rayjob.yaml
# Written for 8 nodes of 8 A2 cards. The claim `verl-work` is a ReadWriteMany volume that holds a clone of this
# repository, the model and the data. For another size change NNODES, NPUS_PER_NODE, the replicas and the NPU counts.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: verlkit
spec:
  entrypoint: env RAY_ADDRESS=auto bash /workspace/verlkit/recipes/qwen3-235b-grpo-64card/run.sh
  runtimeEnvYAML: |
    env_vars:
      MODEL_PATH: /workspace/models/Qwen3-235B-A22B
      DATA_ROOT: /workspace/data
      RUN_DIR: /workspace/runs/qwen3-235b
      NNODES: "8"
      NPUS_PER_NODE: "8"
      MAX_RESTARTS: "3" # on the same cluster
  backoffLimit: 3 # then a new cluster, which resumes from the last whole checkpoint
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.60.0"
    headGroupSpec:
      rayStartParams: &ray-start
        resources: '"{\"NPU\": 8}"'
        disable-usage-stats: "true"
      template: &node # the head trains too
        metadata:
          labels:
            app: verlkit
        spec:
          containers:
            - name: ray
              image: quay.io/ascend/verl:v0.9.1-cann9.1.0-torch_npu2.10.0.post4-910b-ubuntu22.04-py3.12-vllm
              # KubeRay runs this before `ray start`, so that every worker has CANN's libraries and can import Megatron.
              command:
                - source /workspace/verlkit/examples/docker/prepare.sh
              env:
                - { name: HCCL_SOCKET_IFNAME, value: eth0 }
                - { name: GLOO_SOCKET_IFNAME, value: eth0 }
              resources:
                limits:
                  huawei.com/Ascend910: "8"
                  cpu: "128"
                  memory: 960Gi
              volumeMounts:
                - { name: work, mountPath: /workspace }
                - { name: driver, mountPath: /usr/local/Ascend/driver, readOnly: true }
                - { name: npu-smi, mountPath: /usr/local/bin/npu-smi, readOnly: true }
                - { name: dcmi, mountPath: /usr/local/dcmi, readOnly: true }
                - { name: hccn, mountPath: /etc/hccn.conf, readOnly: true } # the devices' network addresses
                - { name: shared-memory, mountPath: /dev/shm }
          volumes:
            - { name: work, persistentVolumeClaim: { claimName: verl-work } }
            - { name: driver, hostPath: { path: /usr/local/Ascend/driver } }
            - { name: npu-smi, hostPath: { path: /usr/local/bin/npu-smi } }
            - { name: dcmi, hostPath: { path: /usr/local/dcmi } }
            - { name: hccn, hostPath: { path: /etc/hccn.conf, type: File } }
            - { name: shared-memory, emptyDir: { medium: Memory } }
    workerGroupSpecs:
      - groupName: npu
        replicas: 7
        minReplicas: 7
        maxReplicas: 7
        rayStartParams: *ray-start
        template: *node
---
# KubeRay submits through Ray's job server, which runs anyone's code. Only this job and the operator may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: verlkit
spec:
  podSelector:
    matchLabels:
      app: verlkit
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: { matchLabels: { app: verlkit } }
        - podSelector: { matchLabels: { job-name: verlkit } }
        - namespaceSelector: {} # the operator as Helm labels it
          podSelector: { matchLabels: { app.kubernetes.io/name: kuberay-operator } }
        - namespaceSelector: {} # and as Kustomize does
          podSelector:
            matchLabels: { app.kubernetes.io/name: kuberay, app.kubernetes.io/component: kuberay-operator }
