// Plays back the lighting.json that `plap unity-rig` wrote, and reports each config as a metric.
// Written for Perception 1.0 and HDRP up to Unity 2022.3. It has not been run in Unity.
using System;
using UnityEngine;
using UnityEngine.Perception.GroundTruth;
using UnityEngine.Perception.GroundTruth.DataModel;
using UnityEngine.Perception.Randomization.Randomizers;
using UnityEngine.Perception.Randomization.Scenarios;
using UnityEngine.Rendering;
using UnityEngine.Rendering.HighDefinition;
using UnityEngine.SceneManagement;

[Serializable]
[AddRandomizerMenu("PLAP/Lighting Playback")]
public class PlapLightingRandomizer : Randomizer
{
    const int LevelsPerViewpoint = 4;
    const int LeastSettlingFrames = 3;

    [Tooltip("lighting.json")]
    public TextAsset lightingFile;

    [Tooltip("A global Volume. Its exposure is set to Fixed.")]
    public Volume volume;

    [Tooltip("The Perception Camera. Set its Start at Frame and its Frames Between Captures both to 3, or both higher.")]
    public PerceptionCamera perceptionCamera;

    Rig m_Rig;
    MetricDefinition m_Metric;

    // HDRP updates its ambient probe a frame late, so each lighting is held for a few frames and captured on the last.
    int FramesPerLevel => perceptionCamera.framesBetweenCaptures + 1;

    protected override void OnScenarioStart()
    {
        if (perceptionCamera == null)
            throw new InvalidOperationException("Give Lighting Playback the Perception Camera.");
        var settling = perceptionCamera.framesBetweenCaptures;
        if (settling < LeastSettlingFrames || perceptionCamera.firstCaptureFrame != settling)
            throw new InvalidOperationException(
                $"Set the camera's Start at Frame and Frames Between Captures both to {LeastSettlingFrames}.");
        if (scenario is FixedLengthScenario fixedLength &&
            fixedLength.framesPerIteration != LevelsPerViewpoint * FramesPerLevel)
            throw new InvalidOperationException($"Run {LevelsPerViewpoint * FramesPerLevel} frames an iteration.");

        m_Rig = JsonUtility.FromJson<Rig>(lightingFile.text);
        m_Metric = new MetricDefinition("plap_lighting", "The lighting config of this frame, as JSON");
        DatasetCapture.RegisterMetric(m_Metric);
    }

    protected override void OnUpdate()
    {
        var level = scenario.currentIterationFrame / FramesPerLevel;
        var index = scenario.currentIteration * LevelsPerViewpoint + level;
        if (level >= LevelsPerViewpoint || index >= m_Rig.configs.Length)
            throw new InvalidOperationException("Run one iteration for each viewpoint of lighting.json.");

        var config = m_Rig.configs[index];
        if (scenario.currentIterationFrame % FramesPerLevel == 0)
        {
            foreach (var light in config.lights)
                Apply(light);
            if (!volume.profile.TryGet(out Exposure exposure))
                exposure = volume.profile.Add<Exposure>();
            exposure.mode.Override(ExposureMode.Fixed);
            exposure.fixedExposure.Override(config.exposure.ev100);
        }
        if (!perceptionCamera.SensorHandle.ShouldCaptureThisFrame)
            return;

        // A string is the one payload that both of Perception's endpoints keep whole.
        config.scene = SceneManager.GetActiveScene().name;
        DatasetCapture.ReportMetric(m_Metric, new GenericMetric(JsonUtility.ToJson(config), m_Metric));
    }

    static void Apply(LightConfig config)
    {
        var holder = GameObject.Find(config.name);
        if (holder == null)
            throw new InvalidOperationException($"The scene needs a {config.type} light named {config.name}.");

        var light = holder.GetComponent<Light>();
        light.enabled = config.enabled;
        light.color = Color.white;
        light.useColorTemperature = true;
        light.colorTemperature = config.temperature;
        var unit = (LightUnit)Enum.Parse(typeof(LightUnit), config.unit);
        holder.GetComponent<HDAdditionalLightData>().SetIntensity(config.intensity, unit);
        holder.transform.rotation = Quaternion.Euler(ToVector(config.rotation));
        holder.transform.localPosition = ToVector(config.position);
    }

    static Vector3 ToVector(float[] values) => new Vector3(values[0], values[1], values[2]);

    [Serializable]
    class Rig
    {
        public Config[] configs;
    }

    [Serializable]
    class Config
    {
        public int viewpoint;
        public string level;
        public string scene;
        public ExposureConfig exposure;
        public LightConfig[] lights;
    }

    [Serializable]
    class ExposureConfig
    {
        public string mode;
        public float ev100;
    }

    [Serializable]
    class LightConfig
    {
        public string name;
        public string type;
        public bool enabled;
        public float intensity;
        public string unit;
        public float temperature;
        public float[] rotation;
        public float[] position;
    }
}
