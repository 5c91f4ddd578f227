---
- name: Install Muster
  ansible.builtin.import_role:
    name: muster_package

- name: See whether the host is one of several schedulers
  ansible.builtin.command: /usr/bin/muster-scheduler --member
  register: muster_scheduler_member
  changed_when: false

- name: Note whether it runs a scheduler yet
  ansible.builtin.set_fact:
    muster_scheduler_is_member: "{{ (muster_scheduler_member.stdout | from_json).node != '' }}"

# A standby that is no member yet gets the leader's file when it joins.
- name: Write the configuration
  when: muster_scheduler_is_member or inventory_hostname in groups.muster_scheduler
  ansible.builtin.copy:
    content: |
      # Ansible writes this file from muster_scheduler_config.
      {{ {'submit_hosts': muster_scheduler_submit_hosts}
         | combine(hostvars[groups.muster_scheduler[0]].muster_scheduler_config | default({}), muster_scheduler_config) | to_nice_yaml }}
    dest: /etc/muster/scheduler.yaml
    # `muster admin init` gives the file to the scheduler's group.
    mode: "0640"
    validate: /usr/bin/muster-scheduler --check --config %s
  notify: Restart the scheduler

- name: Start the scheduler
  when: muster_scheduler_is_member or inventory_hostname in groups.muster_scheduler
  ansible.builtin.command: /usr/bin/muster admin init --json
  register: muster_scheduler_init
  changed_when: muster_scheduler_init.rc == 0 and (muster_scheduler_init.stdout | from_json).changed

- name: Restart it now if it is to be
  ansible.builtin.meta: flush_handlers

- name: Give it time to get in sync, before the next one restarts
  when: muster_scheduler_is_member
  ansible.builtin.command: /usr/bin/muster admin standby list --wait 5m
  environment:
    MUSTER_ADDR: /run/muster/scheduler.sock
  changed_when: false
  failed_when: false
