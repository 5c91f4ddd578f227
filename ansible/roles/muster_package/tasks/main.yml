---
- name: Make a place for the package
  ansible.builtin.file:
    path: "{{ muster_package_dir }}"
    state: directory
    mode: "0755"

- name: Copy the package
  ansible.builtin.copy:
    src: "{{ muster_package_file }}"
    dest: "{{ muster_package_dir }}/muster.deb"
    mode: "0644"

- name: Install the package, which restarts the daemons but no job
  ansible.builtin.apt:
    deb: "{{ muster_package_dir }}/muster.deb"

- name: Make the directory for the configuration
  ansible.builtin.file:
    path: /etc/muster
    state: directory
    mode: "0755"
