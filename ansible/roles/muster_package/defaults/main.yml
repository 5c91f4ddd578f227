---
# The .deb, on the machine that runs Ansible.
muster_package_file: "{{ undef(hint='Set muster_package_file to the path of the .deb') }}"
muster_package_dir: /var/cache/muster
