"""Running, pausing, stopping and restarting tasks, and forgetting hosts."""
