---
all:
  vars:
    # On the machine that runs Ansible.
    muster_package_file: ../dist/muster_0.2.0_amd64.deb
  children:
    muster_scheduler:
      hosts:
        head:
      vars:
        # Keys of scheduler.yaml.
        muster_scheduler_config:
          admins: ["@sudo"]
          shared_paths: []
    # Optional: schedulers that take over, and hosts that only break ties. With the first scheduler, they make 3 or 5.
    muster_standbys:
    muster_witnesses:
    muster_nodes:
      hosts:
        gpu[01:06]:
      vars:
        # Keys of agent.yaml.
        muster_agent_config:
          cache_limit: 200G
    # Users can submit from these. Nodes may be among them.
    muster_submit_hosts:
      hosts:
        login1:
