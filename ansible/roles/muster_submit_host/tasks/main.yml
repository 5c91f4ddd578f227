---
# Its agent vouches for its users, if the scheduler has it in submit_hosts.
- name: Join as a node that runs no jobs
  ansible.builtin.import_role:
    name: muster_agent
  vars:
    muster_agent_submit_only: true
