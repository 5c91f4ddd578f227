---
- name: Install Muster
  ansible.builtin.import_role:
    name: muster_package

- name: Write the configuration
  ansible.builtin.copy:
    content: |
      # Ansible writes this file from muster_scheduler_config.
      {{ {'submit_hosts': muster_scheduler_submit_hosts} | combine(muster_scheduler_config) | to_nice_yaml }}
    dest: /etc/muster/scheduler.yaml
    # `muster admin init` gives the file to the scheduler's group.
    mode: "0640"
    validate: /usr/bin/muster-scheduler --check --config %s
  notify: Restart the scheduler

- name: Start the scheduler
  ansible.builtin.command: /usr/bin/muster admin init --json
  register: muster_scheduler_init
  changed_when: muster_scheduler_init.rc == 0 and (muster_scheduler_init.stdout | from_json).changed
