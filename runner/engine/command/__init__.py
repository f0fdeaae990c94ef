"""Works out how a task's process is started."""
