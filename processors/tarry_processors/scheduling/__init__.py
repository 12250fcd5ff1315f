"""Who runs next, what is written and which offset is safe: functions of state and `now`."""
