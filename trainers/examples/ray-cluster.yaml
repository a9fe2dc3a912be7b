# A CPU head and two GPU nodes on AWS. Set the region, the image and the instance profile, then:
#   pip wheel --no-deps -w dist .
#   ray up trainers/examples/ray-cluster.yaml
#   ray exec trainers/examples/ray-cluster.yaml --tmux \
#     'autoctr search s3://YOUR-BUCKET/clicks --trainer gpu --storage s3://YOUR-BUCKET/searches'
cluster_name: autoctr
max_workers: 2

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
    - --env RAY_AUTH_TOKEN_PATH=/home/ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # The driver has the head to itself.
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: YOUR-PROFILE-WITH-S3-ACCESS}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}
  gpu:
    # autoctr sizes a search by the nodes that are up, and does not ask the autoscaler for more.
    min_workers: 2
    max_workers: 2
    resources: {}
    node_config:
      InstanceType: g6.4xlarge
      IamInstanceProfile: {Name: YOUR-PROFILE-WITH-S3-ACCESS}
      BlockDeviceMappings: *disk

file_mounts:
  /home/ray/dist: ./dist
  /home/ray/auth_token: ~/.ray/auth_token  # Made by `ray get-auth-token --generate`.
setup_commands:
  - pip install /home/ray/dist/autoctr-*.whl
