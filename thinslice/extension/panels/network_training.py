"""The Training section: network training through the headless script."""

from ...models.model_file import MODEL_SUFFIX
from ...models.recipe_file import list_shipped_recipes
from ..worker.jobs import Job
from . import controls
from .interfaces import SectionHost


class NetworkTrainingSection:
    """Widgets for network training. The trained model becomes the selected model."""

    def __init__(self, panel: SectionHost) -> None:
        self._panel = panel
        ui = self._ui = panel.load_ui("NetworkTraining")
        ui.recipe.addItems(list_shipped_recipes("networks"))
        controls.configure_directory_fields(ui.trainingData)
        controls.configure_file_field(ui.recipeFile)
        controls.configure_file_field(ui.trainedModel, f"ThinSlice model (*{MODEL_SUFFIX})", new=True)
        controls.bind_to_settings(ui.trainingPython, "ThinSlice/TrainingInterpreter")
        panel.binding.bind_widgets(ui.trainingData, ui.trainedModel, ui.recipe, ui.recipeFile, ui.steps)
        panel.runner.connect_button(ui.trainButton, self._on_train_clicked)

    def _on_train_clicked(self) -> None:
        package_groups = () if self._ui.trainingPython.currentPath else ("torch", "training")
        self._panel.runner.start_job(self._start_training, self._panel.advanced.use_model, package_groups)

    def _start_training(self) -> Job[str]:
        ui = self._ui
        arguments = [
            f"--recipe={ui.recipeFile.currentPath or ui.recipe.currentText}",
            f"--device={ui.device.currentText}",
        ]
        if steps := "".join(controls.parse_integers(ui.steps, "steps")):
            arguments.append(f"--steps={steps}")
        return self._panel.logic.start_network_training(
            ui.trainingData.currentPath, ui.trainedModel.currentPath, arguments, ui.trainingPython.currentPath
        )
