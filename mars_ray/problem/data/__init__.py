"""The user's task: reading it, withholding rows from solutions, and scoring them.

The stages, in order:

    read/      files, archives and tables, as cells of text; dates and numbers
    layout/    which tables and files hold the rows, and which columns are ids and targets: a Dataset
    decide/    the metric, the kind of split and a forecast's horizon: guessed by rule, then checked
    split.py   which labelled rows are withheld (partition.py): by time (windows.py), or with their copies (copies.py)
    views/     the input/ folders that solutions see
    score/     reading a submission, its score (metrics.py), intervals and blends
    sealed.py  the final score
    deploy/    predicting new data with the answer

survey.py runs the first three before anything is spent, with goal.py reading the description. Once the model has
reviewed the guess (preparation.py), prepare.py saves the dataset (dataset.py) and makes a task of it (table_task.py).
Data that the rules cannot read whole goes to scripted/ instead. Either is a Task (task.py), which scores solutions,
and no rule runs after that. problem.py presents it to the search. reproduce.py is copied beside the best solution.
migration.py opens the tasks of earlier releases.
"""
