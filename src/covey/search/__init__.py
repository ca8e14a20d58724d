"""Search spaces, stop rules and ranking. Nothing here touches a process or a disk."""
