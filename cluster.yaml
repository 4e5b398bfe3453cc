# A Ray cluster on Google Cloud: a CPU head, and A100 workers that come and go with the demand.
# Fill in the two lines marked YOURS, then see docs/clusters.md. This file has never been launched.
# It is not for AWS, which rents A100s only eight to a machine.
cluster_name: mars-ray
max_workers: 8
idle_timeout_minutes: 15  # a worker is idle while the model writes, and a new one takes minutes to set up
auth_mode: token          # `ray up` gives every machine your ~/.ray/auth_token

provider:
  type: gcp
  project_id: my-project  # YOURS
  region: us-central1
  availability_zone: us-central1-a  # each diskType names it too

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # no execution fits here: its cores and memory are for scoring
    max_workers: 0
    node_config:
      machineType: n2-highmem-8
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 500
            diskType: zones/us-central1-a/diskTypes/pd-balanced  # the default is a hard disk
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2204-lts
  one_a100:
    resources: {CPU: 12, GPU: 1}
    min_workers: 0
    max_workers: 8
    node_config: &worker
      machineType: a2-highgpu-1g
      scheduling: {onHostMaintenance: TERMINATE}  # a machine with a GPU cannot migrate
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 500  # holds a copy of the data
            diskType: zones/us-central1-a/diskTypes/pd-ssd
            sourceImage: projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2204-nvidia-580
  two_a100:
    resources: {CPU: 24, GPU: 2}
    min_workers: 0
    max_workers: 4
    node_config:
      <<: *worker
      machineType: a2-highgpu-2g

# These go to every machine, so no key belongs here. Run `ray up` from this folder.
file_mounts:
  ~/mars-ray/pyproject.toml: pyproject.toml

# Every machine needs the same versions, however late it joins: the date fixes those that are not named.
setup_commands:
  - sudo apt-get -o DPkg::Lock::Timeout=600 update
  # Without these variables apt waits at a dialog. Triton needs gcc.
  - >-
    sudo DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l apt-get -o DPkg::Lock::Timeout=600
    install -y bubblewrap gcc git libc6-dev libgomp1 nfs-common python3-venv
  - sudo install -d -o "$USER" /opt/mars-ray
  - sudo mkdir -p /shared
  - mountpoint -q /shared || sudo mount -t nfs 10.0.0.2:/shared /shared  # YOURS: an NFS share that ubuntu may write to
  - /usr/bin/python3 -m venv /opt/mars-ray/uv && /opt/mars-ray/uv/bin/pip install uv==0.9.9
  # Solutions cannot write bytecode, so each job would compile its imports again.
  - >-
    grep -q /opt/mars-ray ~/.bashrc ||
    echo 'export PATH=/opt/mars-ray/engine/bin:/opt/mars-ray/uv/bin:$PATH UV_EXCLUDE_NEWER=2026-12-31 UV_COMPILE_BYTECODE=1'
    >> ~/.bashrc
  - uv venv --allow-existing --python 3.11.14 /opt/mars-ray/engine
  - uv venv --allow-existing --python 3.11.14 /opt/mars-ray/solutions
  # Only the engine's dependencies: its code comes with each job.
  - uv pip install --python /opt/mars-ray/engine -r ~/mars-ray/pyproject.toml 'ray[default]==2.61.0'
  - uv pip install --python /opt/mars-ray/solutions pandas pyarrow scikit-learn

head_setup_commands:
  - uv pip install --python /opt/mars-ray/engine google-api-python-client cryptography

worker_setup_commands:
  # xgboost's NCCL, for CUDA 12, would overwrite the files of torch's.
  - echo 'nvidia-nccl-cu12; sys_platform == "never"' > /opt/mars-ray/overrides.txt
  - >-
    uv pip install --python /opt/mars-ray/solutions --overrides /opt/mars-ray/overrides.txt
    torch==2.14.1 torchvision==0.29.1
    transformers timm lightgbm xgboost catboost librosa opencv-python-headless

head_start_ray_commands:
  - ray stop
  # Model calls are made on the head, so only the head has the keys.
  - >-
    if [ -f ~/keys.env ]; then set -a; . ~/keys.env; set +a; fi;
    ulimit -n 65536;
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  # Ray's memory monitor would kill every slot of a machine for one solution's memory.
  - ulimit -n 65536; RAY_memory_monitor_refresh_ms=0 ray start --address=$RAY_HEAD_IP:6379
