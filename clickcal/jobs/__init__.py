"""Plain functions of a store and a time, called by the scheduler and by backtests alike."""
