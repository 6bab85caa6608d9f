# Values for openstack-helm's cinder chart. They add a Deployment with the reporter and the monitor,
# and enable the plugin in observe mode. See docs/containers.md.
#
# Set images.tags.cinder_scheduler to the image of etc/Containerfile, and make the Secret
# `capacity-reporter`, with:
#   keyring      the key of client.capacity-reporter
#   clouds.yaml  an admin's login, as the cloud `capacity-reporter`

conf:
  cinder:
    DEFAULT:
      scheduler_driver: capacity_reporter.scheduler.driver.VirtualUsageScheduler
      # If you use other weighers, put this one in the place of CapacityWeigher.
      scheduler_default_weighers: VirtualUsageWeigher
    capacity_reporter:
      observe_only: true
      ceph_user: capacity-reporter
      ceph_keyring: /etc/capacity-reporter/keyring

extraObjects:
  capacity_reporter_state:
    apiVersion: v1
    kind: PersistentVolumeClaim
    metadata:
      name: capacity-reporter
    spec:
      accessModes: [ReadWriteOnce]
      # 400 captures of 100,000 volumes take 6 GB.
      resources: {requests: {storage: 10Gi}}

  # As text, which the chart renders as it stands.
  capacity_reporter: |
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: capacity-reporter
      annotations:
        reports-for: "{{ or .Values.conf.cinder.DEFAULT.cluster .Values.conf.cinder.DEFAULT.host | required "capacity-reporter cannot tell the backends' names: set conf.cinder.DEFAULT.cluster" }}"
    spec:
      replicas: 1
      strategy: {type: Recreate}
      selector:
        matchLabels: {application: capacity-reporter}
      template:
        metadata:
          labels: {application: capacity-reporter}
          annotations:
            configuration: "{{ toYaml .Values.conf | sha256sum }}"
        spec:
          automountServiceAccountToken: false
          securityContext: {runAsUser: 42424, fsGroup: 42424, fsGroupChangePolicy: OnRootMismatch}
          initContainers:
            # Cinder's own key tells in which pool Cinder's new volumes get their data.
            - name: ceph-files
              image: "{{ .Values.images.tags.cinder_scheduler }}"
              command:
                - sh
                - -ec
                - |
                  cp /given/conf/ceph.conf /etc/ceph/
                  for user in $(sed -n 's/^rbd_user *= *//p' /etc/cinder/backends.conf); do
                    { echo "[client.$user]"; printf 'key = '; cat /given/key/key; echo; } > "/etc/ceph/ceph.client.$user.keyring"
                  done
              volumeMounts:
                - {name: cinder-etc, mountPath: /etc/cinder}
                - {name: etc-ceph, mountPath: /etc/ceph}
                - {name: ceph-conf, mountPath: /given/conf}
                - {name: cinder-key, mountPath: /given/key}
          containers:
            - name: reporter
              image: "{{ .Values.images.tags.cinder_scheduler }}"
              command: [capacity-reporter, serve, --config-file, /etc/cinder/cinder.conf,
                        --config-file, /etc/cinder/backends.conf, --config-dir, /etc/cinder-snippets]
              env:
                - name: OS_CAPACITY_REPORTER__METRICS_HOST
                  valueFrom: {fieldRef: {fieldPath: status.podIP}}
                - {name: OS_CAPACITY_REPORTER__METRICS_PORT, value: "9842"}
              ports: [{name: reporter, containerPort: 9842}]
              resources: {requests: {cpu: 50m, memory: 256Mi}, limits: {memory: 512Mi}}
              securityContext: &locked {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
              # Twelve failures take two minutes, so the reporter's own watchdog gets the first try.
              livenessProbe:
                httpGet: {path: /healthcheck/live, port: 9842}
                timeoutSeconds: 5
                failureThreshold: 12
              volumeMounts:
                - {name: cinder-etc, mountPath: /etc/cinder}
                - {name: snippets, mountPath: /etc/cinder-snippets}
                - {name: etc-ceph, mountPath: /etc/ceph}
                - {name: own-key, mountPath: /etc/capacity-reporter}
                - {name: tmp, mountPath: /tmp}
            - name: monitor
              image: "{{ .Values.images.tags.cinder_scheduler }}"
              command: [capacity-reporter, monitor, --config-file, /etc/cinder/cinder.conf,
                        --config-file, /etc/cinder/backends.conf, --config-dir, /etc/cinder-snippets,
                        --os-cloud, capacity-reporter, --state-dir, /var/lib/capacity-reporter/state,
                        --host, $(POD_IP), --port, "9843"]
              env:
                - name: POD_IP
                  valueFrom: {fieldRef: {fieldPath: status.podIP}}
              ports: [{name: monitor, containerPort: 9843}]
              resources: {requests: {cpu: 100m, memory: 512Mi}, limits: {memory: 4Gi}}
              securityContext: *locked
              livenessProbe:
                httpGet: {path: /healthcheck/live, port: 9843}
                timeoutSeconds: 5
                failureThreshold: 12
              volumeMounts:
                - {name: cinder-etc, mountPath: /etc/cinder}
                - {name: snippets, mountPath: /etc/cinder-snippets}
                - {name: etc-ceph, mountPath: /etc/ceph}
                - {name: own-key, mountPath: /etc/capacity-reporter}
                - {name: login, mountPath: /etc/openstack}
                - {name: state, mountPath: /var/lib/capacity-reporter}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: cinder-etc, secret: {secretName: cinder-etc}}
    {{- with .Values.pod.etcSources.cinder_volume }}
            - {name: snippets, projected: {sources: {{ toJson . }}}}
    {{- else }}
            - {name: snippets, emptyDir: {}}
    {{- end }}
            - {name: ceph-conf, configMap: {name: "{{ .Values.ceph_client.configmap }}"}}
            - {name: cinder-key, secret: {secretName: "{{ .Values.secrets.rbd.volume }}"}}
            - name: own-key
              secret: {secretName: capacity-reporter, items: [{key: keyring, path: keyring}]}
            - name: login
              secret: {secretName: capacity-reporter, items: [{key: clouds.yaml, path: clouds.yaml}]}
            - {name: state, persistentVolumeClaim: {claimName: capacity-reporter}}
            - {name: etc-ceph, emptyDir: {}}
            - {name: tmp, emptyDir: {}}
