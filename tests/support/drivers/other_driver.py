from cinder.volume import driver


class OtherDriver(driver.BaseVD):
    """A backend that is not RBD, with the `location_info` of LVM. It stores nothing."""

    def _update_volume_stats(self):
        self._stats = {
            "volume_backend_name": "other",
            "vendor_name": "test",
            "driver_version": "1",
            "storage_protocol": "iSCSI",
            "location_info": "LVMVolumeDriver:node:cinder-volumes:thin:0",
            "total_capacity_gb": 3950,
            "free_capacity_gb": 3950,
            "thin_provisioning_support": True,
            "max_over_subscription_ratio": "20.0",
            "reserved_percentage": 0,
        }

    def _nothing(self, *_arguments, **_options):
        pass

    check_for_setup_error = create_volume = delete_volume = _nothing
    create_export = ensure_export = remove_export = _nothing
    initialize_connection = terminate_connection = _nothing
