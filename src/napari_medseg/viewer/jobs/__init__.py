"""Running a job for a widget: its invocation, background tasks, run state and saving. Nothing here needs Qt."""
