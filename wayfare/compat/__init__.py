"""`wayfare exec`: the `habitat_sim` and `magnum` client modules, in `modules`, and the engine that serves them."""
