# A CPU head on AWS, and GPU nodes that run only while trials need them. Set the region, a machine image
# of that region with Docker and NVIDIA's driver, and a profile whose role may use the bucket. Then:
#   pip wheel --no-deps -w dist .
#   ray up trainers/examples/ray-cluster.yaml
#   ray exec trainers/examples/ray-cluster.yaml --tmux \
#     'autoctr search s3://YOUR-BUCKET/clicks --trainer gpu --address auto --storage s3://YOUR-BUCKET/searches'
cluster_name: autoctr
max_workers: 2
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: autoctr
  run_options:
    - --env RAY_USAGE_STATS_ENABLED=0
    # Lets autoctr take S3 credentials from the instance's role.
    - --env AWS_EC2_METADATA_DISABLED=false
    - --env RAY_AUTH_MODE=token
    - --env RAY_AUTH_TOKEN_PATH=/home/ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # The driver has the head to itself.
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: ami-YOUR-IMAGE
      IamInstanceProfile: {Name: YOUR-PROFILE-WITH-S3-ACCESS}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}
  gpu:
    min_workers: 0
    max_workers: 2
    resources: {}
    node_config:
      InstanceType: g6.4xlarge
      ImageId: ami-YOUR-IMAGE
      IamInstanceProfile: {Name: YOUR-PROFILE-WITH-S3-ACCESS}
      BlockDeviceMappings: *disk

file_mounts:
  /home/ray/dist: ./dist
  /home/ray/auth_token: ~/.ray/auth_token  # Made by `ray get-auth-token --generate`.
setup_commands:
  - pip install /home/ray/dist/autoctr-*.whl
