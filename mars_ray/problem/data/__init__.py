"""The user's task: reading it, withholding rows from solutions, and scoring them.

The stages, in order:

    read/      files, archives and tables, as clean cells of text
    layout/    which tables and files hold the rows, and which columns are ids and targets: a Dataset
    decide/    the metric and the kind of split: guessed by rule, then checked against the data
    split.py   which labelled rows are withheld
    views/     the input/ folders that solutions see
    score/     reading a submission, its score (metrics.py), intervals and blends

survey.py runs the first three before anything is spent. Once the model has reviewed the guess (preparation.py),
prepare.py makes a Task (task.py), which scores solutions, and saved.py stores it. problem.py presents it to the
search. scripts.py runs what the model writes for a layout or a metric that is not built in. reproduce.py is
copied beside the best solution. migration.py opens the tasks of earlier releases.
"""
