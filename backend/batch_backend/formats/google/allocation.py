"""This module defines the `allocationPolicy` of a Google Batch job, which describes its VMs."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from batch_backend.formats.google.values import (
    KEPT,
    Enum,
    Flag,
    KeptFlag,
    KeptText,
    Map,
    Message,
    OptionalList,
    WholeNumber,
    one_of,
    scalar,
    whole_number,
)
from batch_backend.formats.google.wire import PROVISIONING_MODELS

DISK_METRICS = {
    "pd-standard": "DISKS_TOTAL_GB",
    "pd-balanced": "SSD_TOTAL_GB",
    "pd-ssd": "SSD_TOTAL_GB",
    "pd-extreme": None,
    "local-ssd": "LOCAL_SSD_TOTAL_GB_PER_VM_FAMILY",
    "hyperdisk-balanced": "HDB_TOTAL_GB",
    "hyperdisk-balanced-high-availability": None,
    "hyperdisk-extreme": None,
    "hyperdisk-ml": None,
    "hyperdisk-throughput": None,
}
"""The quota that each type of disk draws on, if any."""


class Accelerator(Message):
    """This asks for some GPUs of one type on each VM."""

    type: Annotated[str, BeforeValidator(lambda value: scalar(value, "a GPU's type").lower())]
    count: Annotated[int, whole_number(0, 1024)] = 1
    driver_version: KeptText = ""
    install_gpu_drivers: KeptFlag = False


class Disk(Message):
    """A `Disk` describes a boot disk or a new disk."""

    type: Annotated[Enum, one_of(*DISK_METRICS)] = None
    size_gb: WholeNumber = 0
    image: KeptText = ""
    snapshot: KeptText = ""
    disk_interface: KeptText = ""


class AttachedDisk(Message):
    """This is a new or an existing disk that each VM gets besides its boot disk."""

    new_disk: Disk | None = None
    existing_disk: KeptText = ""
    device_name: KeptText = ""


class InstancePolicy(Message):
    """An `InstancePolicy` describes a VM. Its GPUs and disks become the needs of its tasks."""

    machine_type: KeptText = ""
    accelerators: OptionalList[Accelerator]
    disks: OptionalList[AttachedDisk]
    boot_disk: Disk = Field(default_factory=Disk)
    min_cpu_platform: KeptText = ""
    provisioning_model: Annotated[
        Enum,
        one_of(*PROVISIONING_MODELS, unspecified="PROVISIONING_MODEL_UNSPECIFIED"),
        KEPT,
    ] = None
    reservation: KeptText = ""


class Instance(Message):
    """An `Instance` describes a VM by a policy or by a template."""

    policy: InstancePolicy | None = None
    instance_template: KeptText = ""
    install_gpu_drivers: KeptFlag = False
    install_ops_agent: KeptFlag = False
    block_project_ssh_keys: KeptFlag = False


class InstanceSelection(Message):
    """This is one ranked choice of machine types."""

    machine_types: OptionalList[str]
    rank: WholeNumber = 0
    boot_disk: Disk | None = None
    disks: OptionalList[AttachedDisk]


class InstanceFlexibilityPolicy(Message):
    """This lists the machine types that Google may choose among."""

    instance_selections: Map[InstanceSelection]


class Location(Message):
    """This lists the regions and zones in which VMs may run."""

    allowed_locations: OptionalList[str]


class ServiceAccount(Message):
    """This is the account that the VMs run as."""

    email: str = ""
    scopes: OptionalList[str]


class NetworkInterface(Message):
    """This connects the VMs to one network."""

    network: str = ""
    subnetwork: str = ""
    no_external_ip_address: Flag = False
    nic_type: str = ""


class Network(Message):
    """This lists the network interfaces of each VM."""

    network_interfaces: OptionalList[NetworkInterface]


class Placement(Message):
    """This says how near to each other the VMs must be."""

    collocation: str = ""
    max_distance: WholeNumber = 0


class AllocationPolicy(Message):
    """An `AllocationPolicy` says which VMs a job gets, and where."""

    instances: OptionalList[Instance]
    location: Annotated[Location | None, KEPT] = None
    service_account: Annotated[ServiceAccount | None, KEPT] = None
    network: Annotated[Network | None, KEPT] = None
    placement: Annotated[Placement | None, KEPT] = None
    instance_flexibility_policy: Annotated[InstanceFlexibilityPolicy | None, KEPT] = None
    labels: Annotated[Map[str], KEPT]
    tags: Annotated[OptionalList[str], KEPT]
