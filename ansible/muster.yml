---
# Installs or upgrades a cluster: ansible-playbook -i inventory.yml muster.yml
- name: Set up the schedulers
  hosts: muster_scheduler:muster_standbys
  become: true
  gather_facts: false
  # While one restarts, another leads.
  serial: 1
  # Agents must not get ahead of it.
  any_errors_fatal: true
  roles:
    - muster_scheduler

- name: Make the standbys and witnesses members
  hosts: muster_scheduler:muster_standbys:muster_witnesses
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles:
    - role: muster_standby
      when: ansible_play_hosts_all | length > 1

- name: Set up the nodes
  hosts: muster_nodes
  become: true
  gather_facts: false
  roles:
    - muster_agent

- name: Set up the submit hosts that run no jobs
  hosts: muster_submit_hosts:!muster_nodes:!muster_scheduler:!muster_standbys
  become: true
  gather_facts: false
  roles:
    - muster_submit_host
