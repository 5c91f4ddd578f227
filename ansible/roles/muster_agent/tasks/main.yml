---
- name: Install Muster
  ansible.builtin.import_role:
    name: muster_package

- name: Ask the scheduler for its address
  ansible.builtin.command: /usr/bin/muster admin init --json
  delegate_to: "{{ muster_agent_scheduler_host }}"
  run_once: true # noqa: run-once[task]
  register: muster_agent_cluster
  changed_when: muster_agent_cluster.rc == 0 and (muster_agent_cluster.stdout | from_json).changed

- name: Ask it for its nodes
  ansible.builtin.command: /usr/bin/muster nodes --json
  delegate_to: "{{ muster_agent_scheduler_host }}"
  run_once: true # noqa: run-once[task]
  environment:
    MUSTER_ADDR: /run/muster/scheduler.sock
  register: muster_agent_nodes
  changed_when: false

- name: Write the configuration
  vars:
    muster_agent_own:
      name: "{{ muster_agent_name }}"
      scheduler: "{{ muster_agent_scheduler or (muster_agent_cluster.stdout | from_json).scheduler }}"
  ansible.builtin.copy:
    content: |
      # Ansible writes this file from muster_agent_config.
      {{ muster_agent_own | combine(muster_agent_config, {'cpus': 0} if muster_agent_submit_only else {}) | to_nice_yaml }}
    dest: /etc/muster/agent.yaml
    mode: "0644"
    validate: /usr/bin/muster-agent --check --config %s
  notify: Restart the agent

- name: Get a join token, unless the scheduler hears from this node
  ansible.builtin.command: /usr/bin/muster admin token create --join --ttl 10m --note ansible
  delegate_to: "{{ muster_agent_scheduler_host }}"
  environment:
    MUSTER_ADDR: /run/muster/scheduler.sock
  when: >-
    muster_agent_config.name | default(muster_agent_name) not in
    muster_agent_nodes.stdout | from_json | rejectattr('state', 'in', ['DOWN', 'UNREACHABLE']) | map(attribute='name')
  register: muster_agent_token
  changed_when: true
  no_log: true

# The token goes in through stdin, and out in no message.
- name: Join
  ansible.builtin.command:
    cmd: /usr/bin/muster node join --json {{ '' if muster_agent_token is skipped else '--token-file -' }}
    stdin: "{{ muster_agent_token.stdout | default('') }}"
  register: muster_agent_join
  changed_when: muster_agent_join.rc == 0 and (muster_agent_join.stdout | from_json).changed
  failed_when: false
  no_log: true

- name: Say why it did not join
  ansible.builtin.fail:
    msg: "{{ muster_agent_join.stderr }}"
  when: muster_agent_join.rc | default(0) != 0
