---
# The play has the first scheduler, the standbys and the witnesses.
- name: Install Muster
  ansible.builtin.import_role:
    name: muster_package
  when: inventory_hostname in muster_standby_witnesses

- name: Ask for the present members
  ansible.builtin.command: /usr/bin/muster admin standby list --json --wait 30s
  delegate_to: "{{ muster_standby_first }}"
  run_once: true # noqa: run-once[task]
  environment:
    MUSTER_ADDR: /run/muster/scheduler.sock
  register: muster_standby_list
  changed_when: false
  failed_when: muster_standby_list.stdout == ''

- name: Note who they are
  ansible.builtin.set_fact:
    muster_standby_members: "{{ muster_standby_list.stdout | from_json }}"
    muster_standby_names: "{{ dict(ansible_play_hosts_all | map('extract', hostvars, 'inventory_hostname_short') | zip(ansible_play_hosts_all)) }}"

- name: Make the hosts members, unless they all are, and all is well with them
  ansible.builtin.include_tasks: add.yml
  when:
    - muster_standby_state == 'present'
    - ansible_play_hosts_all | length > 1
    - muster_standby_list.rc != 0 or muster_standby_members | map(attribute='name') | sort != muster_standby_names | sort

- name: Go back to one scheduler
  ansible.builtin.include_tasks: remove.yml
  when: muster_standby_state == 'absent' and muster_standby_members | length > 0
