"""Glance, with its images in Ceph."""

from tools.sandbox.cloud import BIN, Sections, write_conf
from tools.sandbox.openstack.shared import ETC, IMAGES_POOL, Endpoint, Shared


def start_glance(shared: Shared) -> Endpoint:
    path = shared.sandbox.directory("glance")
    sections: Sections = {
        "DEFAULT": {
            "use_stderr": True,
            "enabled_backends": "ceph:rbd,files:file",
            # Lets Cinder and Nova clone an image instead of copying it.
            "show_image_direct_url": True,
        },
        "database": {"connection": shared.database.add_database("glance")},
        "oslo_concurrency": {"lock_path": path},
        "paste_deploy": {"flavor": "keystone", "config_file": ETC / "glance/glance-api-paste.ini"},
        "glance_store": {"default_backend": "ceph"},
        "ceph": {
            "rbd_store_ceph_conf": shared.ceph.conf,
            "rbd_store_user": "glance",
            "rbd_store_pool": IMAGES_POOL,
            # Or the image of a shelved server would take a whole disk's size.
            "rbd_thin_provisioning": True,
        },
        "files": {"filesystem_store_datadir": path / "files"},
        "os_glance_staging_store": {"filesystem_store_datadir": path / "staging"},
        "os_glance_tasks_store": {"filesystem_store_datadir": path / "tasks"},
        **shared.token_sections,
    }
    conf = write_conf(path / "glance-api.conf", sections)
    sync = (BIN / "glance-manage", "--config-file", conf, "db", "sync")
    env = {"OS_GLANCE_CONFIG_DIR": str(path)}
    return Endpoint(shared.sandbox, "glance-api", "glance.wsgi.api", env, sync)
