# What the CoAT paper reports. None of it was measured by this project.

# The public models of its comparison, for `coat eval --line-up`. They weren't run here.
line_up:
  Tk-CoAT-1B: authoranonymous321/mt5_large-teabreac-AQA_hard
  Tk-Instruct-1B: allenai/tk-instruct-large-def-pos
  Tk-Instruct-3B: allenai/tk-instruct-3b-def-pos
  Flan-1B: google/flan-t5-large
  Flan-3B: google/flan-t5-xl
  T0-3B: bigscience/T0_3B

# Tables 1 and 5: ROUGE-L under the best template. A star marks a task that the model saw in training. The columns are
# AX-g, AX-b, WSC, CB, RTE, WiC, ReCoRD, BoolQ, COPA and MultiRC.
super_glue:
  Tk-random-1B: 49.4±5.2 43.6±4.8 52.7±5.1 21.8±3.9 29.3±4.6 18.0±4.0 15.3±3.8 34.0±5.0 74.7±3.4 5.1±2.4
  Tk-random-3B: 50.2±5.4 57.5±4.8 52.0±5.5 47.8±5.1 48.9±4.8 50.1±4.4 16.3±7.3 62.8±4.6 75.5±2.8 2.1±1.5
  Tk-info-1B: 50.0±4.2 42.6±5.7 52.0±4.3 47.2±3.9 49.2±4.8 53.2±4.5 15.5±4.0 19.6±2.3 61.5±2.3 3.2±1.2
  Tk-info-3B: 50.8±4.6 57.2±4.9 53.5±4.8 47.3±5.4 54.7±4.9 53.6±4.7 22.6±4.5 64.4±4.8 76.3±3.0 2.7±2.1
  Tk-CoAT-1B: 50.4±5.3 52.7±4.6 53.6±5.2 46.9±4.9 53.7±4.9 53.5±5.3 17.0±3.5 63.8±5.4 76.1±3.2 11.4±2.6
  Tk-CoAT-3B: 57.9±4.9 57.2±4.8 53.6±4.5 60.4±4.8 52.0±5.4 56.9±5.0 23.1±3.8 63.6±4.3 81.3±3.3 56.9±3.6
  Flan-1B: 84.8±3.9 21.9±4.0 70.7±4.8 92.5±2.8* 92.1±3.0* 69.9±5.1* 38.9±5.2* 92.3±2.7* 97.8±1.5* 88.3±3.2*
  Flan-3B: 95.3±3.7 22.0±8.0 80.2±9.2 92.7±6.7* 96.0±4.0* 79.7±8.3* 62.2±9.7* 92.1±5.1* 99.3±1.6* 90.4±6.4*
  Tk-Instruct-1B: 51.9±4.9 57.2±5.8 49.8±4.9 46.0±5.5 55.5±4.8 53.5±5.3 13.1±3.7 63.4±3.4* 76.9±3.2* 62.2±5.1*
  Tk-Instruct-3B: 53.5±4.7 49.9±4.9 51.2±4.9 66.3±4.6 62.7±4.6 50.4±4.8 18.6±4.2 68.8±4.4* 73.8±3.5* 59.9±4.9*
  T0-3B: 65.0±4.5 36.1±4.6 53.5±5.2 48.0±5.4 51.3±5.2 54.0±5.0 20.5±4.0 60.1±4.9 56.8±3.6 56.2±4.4
