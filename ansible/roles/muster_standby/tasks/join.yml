---
- name: Accept the invitation
  ansible.builtin.command:
    cmd: /usr/bin/muster admin standby join
    stdin: >-
      {{ muster_standby_invitations.stdout_lines | map('from_json')
         | selectattr('membership.own_name', 'eq', inventory_hostname_short) | first | to_json }}
  when: (inventory_hostname == muster_standby_leader) == muster_standby_is_leaders_turn
  register: muster_standby_join
  changed_when: true
  failed_when: false
  no_log: true

- name: Say why it did not join
  ansible.builtin.fail:
    msg: "{{ muster_standby_join.stderr }}"
  when: muster_standby_join.rc | default(0) != 0
