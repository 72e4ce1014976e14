# Upgrades the primaries of a fleet with pg_hoist: rehearse, stop, upgrade, start, analyze.
#
#   ansible-playbook -i INVENTORY upgrade.yml --tags prepare    # no outage
#   ansible-playbook -i INVENTORY upgrade.yml
#
# docs/callers.md has the limits.  Set the variables in the inventory or with -e.  Required:
#
#   hoist_old_bindir, hoist_new_bindir, hoist_old_datadir, hoist_new_datadir
#
# Optional, with the defaults in parentheses:
#
#   hoist_hosts, hoist_serial  The hosts, and how many at once; only with -e (postgres, 1)
#   hoist_program              pg_hoist (found in PATH)
#   hoist_owner                The account that owns the clusters (postgres)
#   hoist_superuser            The bootstrap superuser, who must get in without a prompt (the owner)
#   hoist_workdir              Holds the stage, rehearsal.json, upgrade.json, pg_upgrade's scripts
#                              and pg_ctl's logs (the new data directory plus _hoist)
#   hoist_upgrade_options      A list for "pg_hoist upgrade" ([--link])
#   hoist_rehearse_options     A list for "pg_hoist rehearse", such as
#                              [-O, -c shared_preload_libraries=pg_cron] (none)
#   hoist_files                What to copy from the old data directory, if present
#                              (postgresql.conf, postgresql.auto.conf, pg_hba.conf, pg_ident.conf,
#                              conf.d, server.crt, server.key)
#   hoist_stop_old, hoist_start_old, hoist_start_new
#                              Commands, as lists (pg_ctl, with no server options)
#   hoist_service_user         The account that runs those three (the owner)
#
# Each host's /etc/pg_hoist.conf applies too.  Under systemd:
#
#   hoist_service_user: root
#   hoist_stop_old: [systemctl, disable, --now, postgresql-15]
#   hoist_start_old: [systemctl, enable, --now, postgresql-15]
#   hoist_start_new: [systemctl, enable, --now, postgresql-18]
---
- name: Upgrade PostgreSQL with pg_hoist
  hosts: "{{ hoist_hosts | default('postgres') }}"
  serial: "{{ hoist_serial | default(1) }}"
  # By default every task waits for the slowest host, even while the others' servers are down.
  strategy: host_pinned
  gather_facts: false
  become: true
  become_user: "{{ _owner }}"

  # A play's variables beat the inventory's, so the defaults are kept under other names.
  vars:
    _old: "{{ hoist_old_datadir | regex_replace('/+$', '') }}"
    _new: "{{ hoist_new_datadir | regex_replace('/+$', '') }}"
    _workdir: "{{ hoist_workdir | default(_new ~ '_hoist') }}"
    _owner: "{{ hoist_owner | default('postgres') }}"
    _superuser: "{{ hoist_superuser | default(_owner) }}"
    _service_user: "{{ hoist_service_user | default(_owner) }}"
    _program: "{{ hoist_program | default('pg_hoist') }}"
    _files: >-
      {{ hoist_files | default(['postgresql.conf', 'postgresql.auto.conf', 'pg_hba.conf',
                                'pg_ident.conf', 'conf.d', 'server.crt', 'server.key']) }}

    _stop_old: >-
      {{ hoist_stop_old | default([hoist_old_bindir ~ '/pg_ctl', 'stop', '-w', '-t', '3600',
                                   '-D', _old, '-m', 'fast']) }}
    _start_old: >-
      {{ hoist_start_old | default([hoist_old_bindir ~ '/pg_ctl', 'start', '-w', '-t', '3600',
                                    '-D', _old, '-l', _workdir ~ '/old_server.log']) }}
    _start_new: >-
      {{ hoist_start_new | default([hoist_new_bindir ~ '/pg_ctl', 'start', '-w', '-t', '3600',
                                    '-D', _new, '-l', _workdir ~ '/new_server.log']) }}

    _common: ["-b", "{{ hoist_old_bindir }}", "-B", "{{ hoist_new_bindir }}", "-d", "{{ _old }}",
              "-U", "{{ _superuser }}"]
    _stage: ["--stage", "{{ _workdir }}/stage"]
    # With production's settings, the new server would write its WAL into production's archive.
    _upgrade: >-
      {{ [_program, 'upgrade'] + _common + ['-D', _new, '-O', '-c archive_mode=off']
         + hoist_upgrade_options | default(['--link']) }}
    # A check starts the new server beside the live one, on a host that was sized for one.
    _check: "{{ _upgrade + ['--check', '-O', '-c shared_buffers=128MB -c huge_pages=off'] }}"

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

        - name: List the old data directory
          ansible.builtin.find:
            paths: ["{{ _old }}"]
            file_type: any
            patterns: "{{ _files + ['PG_VERSION', 'standby.signal', 'recovery.conf'] }}"
          register: _listing

        - name: Require a primary
          vars:
            _names: "{{ _listing.files | map(attribute='path') | map('basename') | list }}"
          ansible.builtin.assert:
            that:
              - "'PG_VERSION' in _names"
              - "'standby.signal' not in _names and 'recovery.conf' not in _names"
            fail_msg: "{{ _old }} is not the data directory of a primary."
            quiet: true

        - name: End here in check mode, since each further step needs the one before
          ansible.builtin.meta: end_host
          when: ansible_check_mode

        - name: Make the working directory
          ansible.builtin.file:
            path: "{{ _workdir }}"
            state: directory
            mode: "0700"

        - name: Rehearse
          ansible.builtin.command:
            argv: >-
              {{ [_program, 'rehearse'] + _common + _stage
                 + ['--report', _workdir ~ '/rehearsal.json']
                 + hoist_rehearse_options | default([]) }}
            chdir: "{{ _workdir }}"
          register: _rehearsal

        - name: Show the estimate
          ansible.builtin.debug:
            var: _rehearsal.stdout_lines

        # This refuses a cluster that is in use or holds data, before its files are overwritten.
        - name: Create the new cluster
          ansible.builtin.command:
            argv: "{{ _check + ['--initdb'] }}"
            chdir: "{{ _workdir }}"

        - name: Copy the configuration files
          vars:
            _present: "{{ _listing.files | map(attribute='path') | map('basename') | list }}"
            _wanted: "{{ _present | reject('eq', 'PG_VERSION') | list }}"
          ansible.builtin.command:
            argv: "{{ ['cp', '-a', '--remove-destination', '--'] + _wanted + [_new] }}"
            chdir: "{{ _old }}"
          when: _wanted | length > 0

        - name: Require that they suit the new version, and name no other data directory
          ansible.builtin.command:
            argv: ["{{ hoist_new_bindir }}/postgres", "-C", "data_directory", "-D", "{{ _new }}"]
            chdir: "{{ _workdir }}"
          register: _configured
          changed_when: false
          failed_when: _configured.stdout != _new

        - name: Check the new cluster with them
          ansible.builtin.command:
            argv: "{{ _check }}"
            chdir: "{{ _workdir }}"
          changed_when: false

    - name: Take the outage
      block:
        - name: Stop the old server
          become_user: "{{ _service_user }}"
          ansible.builtin.command:
            argv: "{{ _stop_old }}"
            chdir: /

        - name: Upgrade, or go back
          block:
            - name: Upgrade
              ansible.builtin.command:
                argv: "{{ _upgrade + _stage + ['--report', _workdir ~ '/upgrade.json'] }}"
                chdir: "{{ _workdir }}"
              register: _outcome
          rescue:
            # pg_upgrade renames this file just before it links or moves the first data file.
            - name: See whether the old cluster is still enabled
              ansible.builtin.stat:
                path: "{{ _old }}/global/pg_control"
                get_checksum: false
              register: _control

            # If pg_hoist was killed, its pg_upgrade or its servers may still be at work.
            - name: Start the old server again
              become_user: "{{ _service_user }}"
              ansible.builtin.command:
                argv: "{{ _start_old }}"
                chdir: /
              register: _restart
              when: _control.stat.exists and _outcome.rc | default(-1) >= 0

            - name: Give up
              ansible.builtin.fail:
                msg: >-
                  The upgrade failed.
                  {{ 'No server was started: see "Rolling back" in docs/runbook.md.'
                     if _restart is skipped else 'The old server is running again.' }}
                  {{ _outcome.stderr_lines | default([]) | join(' ') }}

        - name: Start the new server
          become_user: "{{ _service_user }}"
          ansible.builtin.command:
            argv: "{{ _start_new }}"
            chdir: /

        # The lines are the major; then pid, directory, time, port, socket, address, key and state.
        - name: Wait until it is ready
          ansible.builtin.command:
            argv: ["cat", "PG_VERSION", "postmaster.pid"]
            chdir: "{{ _new }}"
          register: _server
          changed_when: false
          until: _server.stdout_lines[8] | default('') | trim == 'ready'
          retries: 120
          delay: 1

        # From 18 the statistics are carried over, and the first stages would make them worse.
        - name: Analyze
          ansible.builtin.command:
            argv:
              - "{{ hoist_new_bindir }}/vacuumdb"
              - --all
              - --analyze-{{ 'only' if _server.stdout_lines[0] | int >= 18 else 'in-stages' }}
              - --no-password
              - --username={{ _superuser }}
              - --port={{ _server.stdout_lines[4] }}
              - --host={{ _server.stdout_lines[5] or 'localhost' }}
            chdir: "{{ _workdir }}"
          environment:
            # No standby follows the new cluster yet.
            PGOPTIONS: -c synchronous_commit=local
