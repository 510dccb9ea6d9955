"""One attempt, whoever asks: from frames to a score and its threshold. It knows no gallery."""
