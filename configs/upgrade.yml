# Upgrades the primaries of a fleet with "pg_hoist cutover".
#
#   ansible-playbook -i INVENTORY upgrade.yml --tags prepare    # no outage
#   ansible-playbook -i INVENTORY upgrade.yml
#
# docs/callers.md lists the limits of this playbook.  Set the variables in the inventory or with -e.
# These are required:
#
#   hoist_old_bindir, hoist_new_bindir, hoist_old_datadir, hoist_new_datadir
#
# These are optional.  The defaults are in parentheses.
#
#   hoist_hosts, hoist_serial  The hosts, and how many at once; only with -e (postgres, 1)
#   hoist_program              pg_hoist (found in PATH)
#   hoist_owner                The account that owns the clusters (postgres)
#   hoist_superuser            The bootstrap superuser, who must get in without a prompt (the owner)
#   hoist_workdir              Holds the stage, rehearsal.json, upgrade.json and pg_upgrade's scripts
#                              (the new data directory plus _hoist)
#   hoist_upgrade_options      A list of further options ([--link])
#   hoist_rehearse_options     More options, such as [-O, -c shared_preload_libraries=pg_cron] (none)
#   hoist_stop_old, hoist_start_old, hoist_start_new
#                              Commands that stop and start the servers, as lists (pg_ctl)
#   hoist_service_user         The account that runs those three, through sudo (the owner)
#
# Each host's /etc/pg_hoist.conf applies too.  This is an example for systemd:
#
#   hoist_service_user: root
#   hoist_stop_old: [systemctl, disable, --now, postgresql-15]
#   hoist_start_old: [systemctl, enable, --now, postgresql-15]
#   hoist_start_new: [systemctl, enable, --now, postgresql-18]
---
- name: Upgrade PostgreSQL with pg_hoist
  hosts: "{{ hoist_hosts | default('postgres') }}"
  serial: "{{ hoist_serial | default(1) }}"
  strategy: host_pinned
  gather_facts: false
  become: true
  become_user: "{{ _owner }}"

  # A play's variables override the inventory's, so the defaults are kept under other names.
  vars:
    _workdir: "{{ hoist_workdir | default(hoist_new_datadir | regex_replace('/+$', '') ~ '_hoist') }}"
    _owner: "{{ hoist_owner | default('postgres') }}"
    _service_user: "{{ hoist_service_user | default(_owner) }}"
    _sudo: "{{ [] if _service_user == _owner else ['sudo', '-n', '-u', _service_user] }}"
    _cutover: >-
      {{ [hoist_program | default('pg_hoist'), 'cutover', '-b', hoist_old_bindir,
          '-B', hoist_new_bindir, '-d', hoist_old_datadir, '-D', hoist_new_datadir,
          '-U', hoist_superuser | default(_owner), '--stage', _workdir ~ '/stage']
         + hoist_rehearse_options | default([]) + hoist_upgrade_options | default(['--link']) }}

  # pg_hoist treats an empty variable as not set.
  environment:
    PG_HOIST_STOP_COMMAND: >-
      {{ (_sudo + hoist_stop_old) | map('quote') | join(' ') if hoist_stop_old is defined else '' }}
    PG_HOIST_START_COMMAND: >-
      {{ (_sudo + hoist_start_new) | map('quote') | join(' ') if hoist_start_new is defined else '' }}
    PG_HOIST_RESTART_OLD_COMMAND: >-
      {{ (_sudo + hoist_start_old) | map('quote') | join(' ') if hoist_start_old is defined else '' }}

  tasks:
    - name: Prepare, while the old server runs
      tags: prepare
      block:
        - name: Require the four directories
          ansible.builtin.assert:
            that:
              - hoist_old_bindir | default('') is abs
              - hoist_new_bindir | default('') is abs
              - hoist_old_datadir | default('') is abs
              - hoist_new_datadir | default('') is abs
            fail_msg: >-
              Set hoist_old_bindir, hoist_new_bindir, hoist_old_datadir and hoist_new_datadir
              to absolute paths.
            quiet: true

        - name: End here in check mode, since each further step needs the one before
          ansible.builtin.meta: end_host
          when: ansible_check_mode

        - name: Make the working directory
          ansible.builtin.file:
            path: "{{ _workdir }}"
            state: directory
            mode: "0700"

        - name: Create the new cluster, and rehearse
          ansible.builtin.command:
            argv: "{{ _cutover + ['--check', '--report', _workdir ~ '/rehearsal.json'] }}"
            chdir: "{{ _workdir }}"
          register: _preparation

        - name: Show the estimate
          ansible.builtin.debug:
            var: _preparation.stderr_lines

    - name: Cut over, or go back
      ansible.builtin.command:
        argv: "{{ _cutover + ['--report', _workdir ~ '/upgrade.json'] }}"
        chdir: "{{ _workdir }}"
      register: _outcome

    - name: Show what is left to do
      ansible.builtin.debug:
        var: _outcome.stderr_lines
