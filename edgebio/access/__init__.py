"""Decisions and enrolment."""
