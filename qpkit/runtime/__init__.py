"""Process resources (threads, joblib backends, memory limits, time) and the format version of pickles."""
