"""`parallel` on a `concurrent.futures` executor, whose workers may be on other machines.

driver           tries each item in the calling process, and submits those that miss
item_run         one run of an item's function, in a `Run` of its own that writes nothing
worker           the task that a worker executes
driver_store     bundles the recordings that a task needs, and stores those that it reports
budget_split     divides the run's budget and rate among the tasks
dask_checkpoint  keeps what a task has spent, for when Dask repeats it
report           what an item run returns: its takes, lines, events and result
"""
