"""The columns and slots of the arrays that the kernels share with Python. Importing this loads no Numba."""

# Rows of running moments: how many values, their mean, and their summed squared deviation.
COUNT, MEAN, SQUARES = range(3)

# A replay buffer: the columns of its links, the kinds of its rows, and the slots of its sizes.
KIND, NEXT, BEFORE = range(3)
ONLY_OBSERVATION, STEP, LAST_STEP = range(3)
OLDEST, END, DRAWABLE, FRAME_WIDTH, FRAMES = range(5)
HIGHEST_PRIORITY, BETA = range(2)  # slots of its numbers
BLOCK = 16  # priorities under one leaf of the sum tree
# Rows of a drawn batch's facts. The learner fills in the last.
REWARD, DISCOUNT, WEIGHT, ERROR = range(4)
# Of a data set's step: the row before it in its episode, the rest of that episode as one long step, and its duration.
PREVIOUS_ROW, RETURN, RETURN_DISCOUNT, LAST_ROW, DURATION = range(5)
# What the log says of it. The probability of its action is NaN if none was logged.
OWN_REWARD, TERMINATES, HAS_NEXT, PROBABILITY = range(5, 9)
# What `Log` adds: the row after it, its number in its episode, and the key that says whether it is held out.
NEXT_ROW, POSITION, KEY = range(9, 12)
STEP_FACTS = 12
