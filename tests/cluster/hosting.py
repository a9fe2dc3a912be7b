"""Hosts a two-node Ray cluster on loopback. Prints its address; a line on stdin kills the second node."""

import sys

from ray.cluster_utils import Cluster

job_server = {"include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": int(sys.argv[1])}
# Both nodes' agents would ask for one fixed port, and jobs need the head's to have got it.
resources = {"num_cpus": 1, "dashboard_agent_listen_port": 0}
cluster = Cluster(initialize_head=True, head_node_args=resources | job_server)
node = cluster.add_node(**resources)
print(cluster.address, flush=True)
for _ in sys.stdin:
    cluster.remove_node(node, allow_graceful=False)
    print("node killed", flush=True)
