---
- name: Find the leader
  ansible.builtin.set_fact:
    muster_standby_leader: >-
      {{ muster_standby_names[(muster_standby_members | selectattr('role', 'eq', 'LEADER') | first).name]
         if muster_standby_members else muster_standby_first }}

- name: Ask the leader for its address
  ansible.builtin.command: /usr/bin/muster admin init --json
  delegate_to: "{{ muster_standby_leader }}"
  run_once: true # noqa: run-once[task]
  register: muster_standby_cluster
  changed_when: muster_standby_cluster.rc == 0 and (muster_standby_cluster.stdout | from_json).changed

- name: Install etcd, and find the address that reaches the leader
  ansible.builtin.command: >-
    /usr/bin/muster admin standby join --json
    --prepare {{ (muster_standby_cluster.stdout | from_json).scheduler.rpartition(':')[0] | trim('[]') }}
  register: muster_standby_host
  changed_when: muster_standby_host.rc == 0 and (muster_standby_host.stdout | from_json).changed

- name: Name the host as a member
  ansible.builtin.set_fact:
    muster_standby_word: >-
      {{ '--witness=' if inventory_hostname in muster_standby_witnesses else ''
      }}{{ inventory_hostname_short }}={{ (muster_standby_host.stdout | from_json).address }}

# The invitations hold the cluster's keys, and go out in no message.
- name: Get the invitations
  ansible.builtin.command: >-
    /usr/bin/muster admin standby invite
    {{ ([muster_standby_leader] + ansible_play_hosts_all) | unique | map('extract', hostvars, 'muster_standby_word') | join(' ') }}
  delegate_to: "{{ muster_standby_leader }}"
  run_once: true # noqa: run-once[task]
  environment:
    MUSTER_ADDR: /run/muster/scheduler.sock
  register: muster_standby_invitations
  changed_when: true
  failed_when: false
  no_log: true

- name: Say why there are none
  ansible.builtin.fail:
    msg: "{{ muster_standby_invitations.stderr }}"
  when: muster_standby_invitations.rc != 0

- name: Join, the leader last
  ansible.builtin.include_tasks: join.yml
  loop: [false, true]
  loop_control:
    loop_var: muster_standby_is_leaders_turn

- name: Wait until all are in sync
  ansible.builtin.command: /usr/bin/muster admin standby list --wait 1h
  delegate_to: "{{ muster_standby_leader }}"
  run_once: true # noqa: run-once[task]
  environment:
    MUSTER_ADDR: /run/muster/scheduler.sock
  changed_when: false
