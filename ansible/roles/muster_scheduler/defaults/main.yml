---
# Keys of scheduler.yaml.
muster_scheduler_config: {}
# By their nodes' names.
muster_scheduler_submit_hosts: "{{ groups.muster_submit_hosts | default([]) | map('extract', hostvars, 'inventory_hostname_short') | list }}"
