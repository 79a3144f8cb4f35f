"""Why a run takes the time it does.

`explain(run)` gives a `result.Explanation`. `explain_with_path(run)` gives that and the critical path's legs
(`critical_path.Leg`, in time order), which point at the ops and spans of `run.timeline`.
"""
