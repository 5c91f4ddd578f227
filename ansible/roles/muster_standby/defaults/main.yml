---
# `absent` makes the first scheduler the only one again.
muster_standby_state: present
muster_standby_first: "{{ groups.muster_scheduler[0] }}"
muster_standby_witnesses: "{{ groups.muster_witnesses | default([]) }}"
