"""From a snapshot to an inventory. Pure: nothing here touches the machine."""
