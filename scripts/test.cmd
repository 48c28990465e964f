@echo off
rem Installs what the tests need into .venv, and runs them. Arguments go to pytest.
setlocal
cd /d "%~dp0.."
if not exist .venv python -m venv .venv
.venv\Scripts\python.exe -m pip install --quiet --editable ".[test]"
if errorlevel 1 exit /b 1
.venv\Scripts\python.exe -m pytest --numprocesses 2 %*
exit /b %errorlevel%
