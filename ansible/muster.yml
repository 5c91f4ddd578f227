---
# Installs or upgrades a cluster: ansible-playbook -i inventory.yml muster.yml
- name: Set up the scheduler
  hosts: muster_scheduler
  become: true
  gather_facts: false
  # Agents must not get ahead of it.
  any_errors_fatal: true
  roles:
    - muster_scheduler

- name: Set up the nodes
  hosts: muster_nodes
  become: true
  gather_facts: false
  roles:
    - muster_agent

- name: Set up the submit hosts that run no jobs
  hosts: muster_submit_hosts:!muster_nodes:!muster_scheduler
  become: true
  gather_facts: false
  roles:
    - muster_submit_host
