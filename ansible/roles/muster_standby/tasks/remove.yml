---
- name: Have the first scheduler lead, and go on alone
  ansible.builtin.command: /usr/bin/muster admin {{ item }}
  loop:
    - failover {{ hostvars[muster_standby_first].inventory_hostname_short }}
    - standby remove --no-ssh
  delegate_to: "{{ muster_standby_first }}"
  run_once: true # noqa: run-once[task]
  environment:
    MUSTER_ADDR: /run/muster/scheduler.sock
  changed_when: true

- name: Take etcd and the standbys off their hosts
  ansible.builtin.command: /usr/bin/muster admin standby leave
  changed_when: true
