---
# Keys of agent.yaml.
muster_agent_config: {}
muster_agent_name: "{{ inventory_hostname_short }}"
muster_agent_submit_only: false
# The scheduler, in the inventory.
muster_agent_scheduler_host: "{{ groups.muster_scheduler[0] }}"
# Where nodes reach it, as HOST[:PORT]. Empty: the address that it gives itself.
muster_agent_scheduler: ""
