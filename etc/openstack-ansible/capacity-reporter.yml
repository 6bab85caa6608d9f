# Variables for OpenStack-Ansible. They add the reporter to each volume host and the monitor to the
# first, and enable the plugin in observe mode. See docs/containers.md.
#
# Copy this to /etc/openstack_deploy/group_vars/cinder_all/. If you already set one of these
# variables, merge the two: Ansible keeps only one of them.

# A URL of our wheel that the hosts can reach.
capacity_reporter_wheel: "{{ undef('set capacity_reporter_wheel to the URL of the wheel') }}"

cinder_user_pip_packages:
  - "{{ capacity_reporter_wheel }}"
  - openstacksdk

cinder_cinder_conf_overrides:
  DEFAULT:
    scheduler_driver: capacity_reporter.scheduler.driver.VirtualUsageScheduler
    # If you use other weighers, put this one in the place of CapacityWeigher.
    scheduler_default_weighers: VirtualUsageWeigher
  capacity_reporter:
    observe_only: true
    ceph_user: capacity-reporter
    metrics_port: 9842

# The key is fetched as Cinder's is: from Ceph's monitors, or from ceph_keyrings_dir.
ceph_extra_components:
  - {component: cinder_volume, package: [], client: [capacity-reporter]}

# cinder_services could take these only together with a copy of all of Cinder's own.
openstack_hosts_systemd_services: >-
  {{ ([capacity_reporter_service] if 'cinder_volume' in group_names else [])
     + ([capacity_monitor_service] if inventory_hostname == groups['cinder_volume'][0] else []) }}

capacity_reporter_program: /openstack/venvs/cinder-{{ cinder_venv_tag | default(venv_tag) }}/bin/capacity-reporter

# Each starts and stops with cinder-volume, and so gets its new environment and configuration.
capacity_reporter_unit:
  systemd_user_name: cinder
  systemd_group_name: cinder
  partof: cinder-volume.service
  restart_changed: false
  config_overrides:
    # Status 2 is a wrong configuration, which no restart repairs.
    Service: {RestartPreventExitStatus: 2, CPUWeight: 20}
    Install: {WantedBy: cinder-volume.service}

capacity_reporter_service: >-
  {{ capacity_reporter_unit | combine({
       'service_name': 'capacity-reporter',
       'execstarts': capacity_reporter_program ~ ' serve --config-file /etc/cinder/cinder.conf'}) }}

# For the owners, put an admin's OS_* variables in the environment file, readable by root alone.
capacity_monitor_service: >-
  {{ capacity_reporter_unit | combine({
       'service_name': 'capacity-reporter-monitor',
       'environment_file': '-/etc/capacity-reporter/openstack.env',
       'state_directory': 'capacity-reporter',
       'execreloads': [],
       'execstarts': capacity_reporter_program ~ ' monitor --config-file /etc/cinder/cinder.conf'
                     ~ ' --state-dir /var/lib/capacity-reporter'}) }}
