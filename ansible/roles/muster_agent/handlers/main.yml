---
- name: Restart the agent
  ansible.builtin.systemd:
    name: muster-agent
    state: restarted
