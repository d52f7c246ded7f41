"""An asv plugin that describes a new machine by itself, where asv would stop to ask."""


def setup() -> None:
    # Not at the top: the benchmarks' own environment imports this file too, and has no asv.
    from asv.machine import Machine, MachineCollection
    from asv.util import UserError

    name = Machine.get_unique_machine_name()
    try:
        MachineCollection.load(name)
    except UserError:
        MachineCollection.save(name, Machine.get_defaults())
