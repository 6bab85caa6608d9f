# Runs the reporter on each of kolla-ansible's volume hosts, and the monitor on the first. It also
# writes the files with which `kolla-ansible reconfigure` enables the plugin, in observe mode.
# Run it again after a change to cinder-volume's configuration. See docs/containers.md.
#
# It needs `image`, and these in /etc/kolla/config/capacity-reporter/:
#   keyring      the key of client.capacity-reporter
#   clouds.yaml  an admin's login, as the cloud `capacity-reporter`

- name: Deploy capacity-reporter
  hosts: cinder-volume:cinder-scheduler[0]
  gather_subset: [min]
  vars:
    # Give -e @/etc/kolla/globals.yml if you have changed one of these.
    kolla_container_engine: docker
    node_config: /etc/kolla
    node_custom_config: "{{ node_config }}/config"
    node_config_directory: /etc/kolla

    listen_on: 127.0.0.1
    reporter_port: 9842
    monitor_port: 9843

    files: --config-file /etc/cinder/cinder.conf --config-file /etc/cinder/capacity-reporter.conf
    reporter:
      name: capacity_reporter
      command: capacity-reporter serve {{ files }}
      port: "{{ reporter_port }}"
      secrets: [keyring]
      flags: []
    monitor:
      name: capacity_monitor
      command: >-
        capacity-reporter monitor {{ files }} --os-cloud capacity-reporter
        --state-dir /var/lib/capacity-reporter --host {{ listen_on }} --port {{ monitor_port }}
      port: "{{ monitor_port }}"
      secrets: [keyring, clouds.yaml]
      flags: [--volume, "capacity_monitor:/var/lib/capacity-reporter"]
    containers: >-
      {{ [reporter] + ([monitor] if inventory_hostname == groups['cinder-volume'][0] else []) }}
    own_files:
      - {source: /run/ours/capacity-reporter.conf, dest: /etc/cinder/, owner: cinder, perm: "0600"}
      - {source: /run/ours/keyring, dest: /etc/ceph/capacity-reporter.keyring, owner: cinder, perm: "0600"}
      - {source: /run/ours/clouds.yaml, dest: /etc/openstack/, owner: cinder, perm: "0600", optional: true}

  tasks:
    - name: Run the containers
      when: inventory_hostname in groups['cinder-volume']
      become: true
      block:
        - name: Have the image before anything is stopped
          ansible.builtin.shell: >-
            {{ kolla_container_engine }} image inspect {{ image | quote }} > /dev/null
            || {{ kolla_container_engine }} pull {{ image | quote }}

        - name: Read which files cinder-volume gets
          ansible.builtin.slurp:
            src: "{{ node_config_directory }}/cinder-volume/config.json"
          register: volume_json

        - name: Make a private directory for each container
          ansible.builtin.file:
            path: "{{ node_config_directory }}/{{ item.name }}"
            state: directory
            mode: "0700"
          loop: "{{ containers }}"

        - name: Give each container those files, and ours
          vars:
            theirs: "{{ volume_json.content | b64decode | from_json }}"
            ours: {command: "{{ item.command }}", config_files: "{{ own_files }}"}
          ansible.builtin.copy:
            content: "{{ theirs | combine(ours, list_merge='append') | to_nice_json }}"
            dest: "{{ node_config_directory }}/{{ item.name }}/config.json"
            mode: "0600"
          loop: "{{ containers }}"

        - name: Write the options
          ansible.builtin.copy:
            content: |
              [capacity_reporter]
              ceph_user = capacity-reporter
              ceph_keyring = /etc/ceph/capacity-reporter.keyring
              metrics_host = {{ listen_on }}
              metrics_port = {{ reporter_port }}
            dest: "{{ node_config_directory }}/{{ item.name }}/capacity-reporter.conf"
            mode: "0600"
          loop: "{{ containers }}"

        - name: Copy the key, and the monitor's login
          ansible.builtin.copy:
            src: "{{ node_custom_config }}/capacity-reporter/{{ item.1 }}"
            dest: "{{ node_config_directory }}/{{ item.0.name }}/"
            mode: "0600"
          diff: false
          loop: "{{ containers | subelements('secrets') }}"

        - name: Replace the containers
          vars:
            own: "{{ node_config_directory }}/{{ item.name }}"
            mounts:
              - "{{ node_config_directory }}/cinder-volume:/var/lib/kolla/config_files:ro"
              - "{{ own }}/config.json:/var/lib/kolla/config_files/config.json:ro"
              - "{{ own }}:/run/ours:ro"
              - kolla_logs:/var/log/kolla
          ansible.builtin.shell: |
            set -e
            if {{ kolla_container_engine }} container inspect {{ item.name }} > /dev/null 2>&1; then
              {{ kolla_container_engine }} stop {{ item.name }}
              {{ kolla_container_engine }} rm {{ item.name }}
            fi
            {{ kolla_container_engine }} run --detach --name {{ item.name }} --restart always \
              --network host --uts host --env KOLLA_CONFIG_STRATEGY=COPY_ALWAYS \
              --volume {{ mounts | map('quote') | join(' --volume ') }} {{ item.flags | join(' ') }} \
              --health-cmd 'healthcheck_curl http://{{ listen_on }}:{{ item.port }}/healthcheck' \
              {{ image | quote }}
          loop: "{{ containers }}"

        - name: Have podman start them at boot, as docker does
          when: kolla_container_engine == 'podman' and ansible_facts.service_mgr == 'systemd'
          tags: boot
          ansible.builtin.systemd: {name: podman-restart, enabled: true}

    - name: Prepare the scheduler
      when: inventory_hostname == groups['cinder-scheduler'][0]
      vars:
        today: "{{ scheduler_conf.content | b64decode }}"
        theirs: "{{ today | regex_findall('(?m)^scheduler_default_weighers *= *(.*)') }}"
        weighers: >-
          {{ (['CapacityWeigher'] + theirs)[-1].split(',') | map('trim')
             | map('regex_replace', '^CapacityWeigher$', 'VirtualUsageWeigher') | join(',') }}
      block:
        - name: Read the scheduler's options
          become: true
          ansible.builtin.slurp:
            src: "{{ node_config_directory }}/cinder-scheduler/cinder.conf"
          register: scheduler_conf
          no_log: true

        - name: Make kolla's directories
          delegate_to: localhost
          ansible.builtin.file: {path: "{{ item }}", state: directory}
          loop: ["{{ node_config }}/globals.d", "{{ node_custom_config }}/cinder"]

        - name: Run the scheduler from our image
          delegate_to: localhost
          ansible.builtin.copy:
            # With kolla's own tag, an upgrade of OpenStack cannot leave the scheduler behind unseen.
            content: |
              cinder_scheduler_image: {{ image | regex_replace(':[^:/]+$', '') }}
            dest: "{{ node_config }}/globals.d/capacity-reporter.yml"
            mode: "0644"

        # Only once, so that a later run does not bring back observe mode.
        - name: Enable the plugin in observe mode, beside any other weighers
          when: "'VirtualUsageScheduler' not in today"
          delegate_to: localhost
          ansible.builtin.blockinfile:
            path: "{{ node_custom_config }}/cinder/cinder-scheduler.conf"
            create: true
            marker: "# {mark} capacity-reporter"
            block: |
              [DEFAULT]
              scheduler_driver = capacity_reporter.scheduler.driver.VirtualUsageScheduler
              scheduler_default_weighers = {{ weighers }}

              [capacity_reporter]
              observe_only = true
