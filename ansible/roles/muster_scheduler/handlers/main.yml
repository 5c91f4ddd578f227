---
- name: Restart the scheduler
  ansible.builtin.systemd:
    name: muster-scheduler
    state: restarted
